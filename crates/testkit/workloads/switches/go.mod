module switches

go 1.20
