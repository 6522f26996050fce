"""A run's files in `.crew/`: its event log, snapshot, stored attempts and lock."""
