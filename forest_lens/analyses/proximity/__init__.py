"""Which rows are alike?"""
