"""SQL is the truth: tables, transactions and the change log, on SQLite or PostgreSQL."""
