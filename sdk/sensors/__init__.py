"""The built-in sensors. Import them from `runtime.sdk`."""
