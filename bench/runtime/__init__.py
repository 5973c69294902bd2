"""The costs of the runtime itself, beside IREE's: python -m bench.runtime"""
