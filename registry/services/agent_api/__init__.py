"""What agents call: `publishing` receives their exports, and `distribution` serves their imports."""
