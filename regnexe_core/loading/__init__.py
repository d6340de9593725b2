"""The channels by which plugins arrive. Each ends in `PluginDescriptor`s."""
