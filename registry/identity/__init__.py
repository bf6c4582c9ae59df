"""Keys, certificates, tokens, identity documents, and who may do what."""
