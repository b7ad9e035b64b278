"""The driver: plan, search, schedule, journal. It knows no Ray."""
