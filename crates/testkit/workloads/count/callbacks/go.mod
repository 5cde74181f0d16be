module callbacks

go 1.25
