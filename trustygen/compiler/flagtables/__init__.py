"""What each version of each component accepts: flags, feature gates, admission plugins, configuration keys."""
