"""A project directory, and the jobs that the browser app runs in it."""
