"""A folder that is put first on the path of other Pythons. They see all that is in it."""
