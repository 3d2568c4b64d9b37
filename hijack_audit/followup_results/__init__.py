"""What the follow-ups find and store. Reading and showing it needs no model and no torch."""
