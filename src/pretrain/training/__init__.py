"""The LightningModules, data module, callbacks and plugins, and the attempt that joins them."""
