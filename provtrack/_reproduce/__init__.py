"""Making a run again, away from the files of its first making."""
