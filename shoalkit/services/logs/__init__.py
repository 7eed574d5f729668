"""Web logs as requests in time order."""
