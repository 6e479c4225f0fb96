"""Drawing: table in, axes out. The only code that imports matplotlib and seaborn."""
