"""Complete jobs, which combine reading, computing and writing.

Each job returns a result object and prints nothing. It takes a `progress` callback and a
`stop_event` that cancels it.
"""
