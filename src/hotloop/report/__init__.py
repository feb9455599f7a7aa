"""Documents, and how a terminal, Markdown, HTML and JSON show them. Nothing here knows a command."""
