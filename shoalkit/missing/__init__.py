"""What is missing in a stored array, whether it comes as a file or as a Python object.

The rules are those of the CF conventions (section 2.5.1, and 8.1 for packing) and of each
format's own library. A file's module only supplies the stored values and their attributes.
"""
