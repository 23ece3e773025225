"""Finding label mistakes: judges that have not seen an image, their evidence, and its ranking."""
