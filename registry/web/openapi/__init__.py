"""What builds the OpenAPI document."""
