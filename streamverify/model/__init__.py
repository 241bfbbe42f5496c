"""Models, profiles, enrolment and model files."""
