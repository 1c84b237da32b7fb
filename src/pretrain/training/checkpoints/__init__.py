"""When checkpoints are written, how, and which one a run resumes from."""
