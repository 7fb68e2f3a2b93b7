# Generated from ops.yaml by tools/generate.py. Do not edit.
