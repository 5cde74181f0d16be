module switches

go 1.25
