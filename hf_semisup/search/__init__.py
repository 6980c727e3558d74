"""Top-k search, teacher-forced scoring and the sources of latents."""
