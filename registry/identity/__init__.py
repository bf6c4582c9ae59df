"""Authentication and permissions: keys, certificates, access tokens and identity tokens."""
