"""The proof that rescheduled loops do what the old ones did. It shares no decision with the scheduler."""
