"""The evaluation suite of TinyMU (arXiv 2604.15849)."""
