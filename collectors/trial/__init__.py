"""Running a trial from outside the server: ordering it, following it, and stopping it."""
