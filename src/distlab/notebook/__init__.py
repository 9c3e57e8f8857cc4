"""`%%ranks`, the live panel, the figures' style, and how a run, a verdict or a profile is shown."""
