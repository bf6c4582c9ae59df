"""Each module here has `register(app: typer.Typer)`, which adds its commands.

Every run imports them all, so a command that needs the server's packages imports those inside its function.
"""
