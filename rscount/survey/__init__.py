"""From points to an answer: counts by zone, and a total with an interval."""
