"""The browser app: a loopback server whose requests call `workflows.project`, and its pages."""
