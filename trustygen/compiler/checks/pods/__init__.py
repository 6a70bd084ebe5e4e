"""The form of static pods and add-ons."""
