"""Teams of robots that gather cubes."""
