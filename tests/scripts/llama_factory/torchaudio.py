"""Empty. LLaMA-Factory imports torchaudio but uses it only for sound, and PyPI's build of it needs CUDA."""
