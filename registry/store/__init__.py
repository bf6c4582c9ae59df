"""The SQL database, which is the source of truth: tables, transactions and the change log, on SQLite or PostgreSQL."""
