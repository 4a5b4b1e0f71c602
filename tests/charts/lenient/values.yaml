# Whether to render the objects as they are after the upgrade.
next: false
# The API group of the kind Widget.
group: example.com
