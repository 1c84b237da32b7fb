"""Sources, sample order and the loader. A batch is a pure function of the seed and the step."""
