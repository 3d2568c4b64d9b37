"""Problems, templates, prompts and answers. Nothing here imports torch."""
