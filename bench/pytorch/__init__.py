"""Eyrie as a backend of torch.compile, beside Inductor."""
