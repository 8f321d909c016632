"""Ways to run the same model faster: precision, folded norms, compilation and CUDA graphs."""
