"""What a run tells: on the screen, in its folder and to loggers."""
