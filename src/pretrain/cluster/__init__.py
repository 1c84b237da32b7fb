"""What a launcher or scheduler gave this process: its rank and its cores."""
