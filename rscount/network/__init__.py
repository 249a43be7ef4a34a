"""OnKL Net in torch: the shared module, the teacher, the student and their losses."""
