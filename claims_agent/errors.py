"""The two ways in which an agent's work ends for good. Every other error is retried."""


class AgentError(Exception):
    """Trying again cannot help. The message is one line that gives the cause and the remedy."""


class Stopped(Exception):
    """The work was told to stop before it had a result."""
