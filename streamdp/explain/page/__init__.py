"""The explanation as one HTML page. Start at document.py."""
