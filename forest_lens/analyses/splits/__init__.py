"""Where does it split?"""
