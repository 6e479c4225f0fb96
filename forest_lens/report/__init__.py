"""Finished results to one offline HTML file."""
