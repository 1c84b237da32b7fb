"""What a source knows of its images beyond one class each: several classes, and groups."""
