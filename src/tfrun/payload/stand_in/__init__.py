"""What `import tfrun` finds in a task whose Python has no tfrun."""
