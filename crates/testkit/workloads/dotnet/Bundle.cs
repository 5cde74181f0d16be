// Usage: Bundle APPHOST SINGLE_FILE_HOST
// Makes the folder `whole`, which holds Calls.dll and a runtime, into a self-contained program, and
// that into the single file `single/Calls`. It uses the library that `dotnet publish` uses.
using System.IO;
using System.Linq;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

HostWriter.CreateAppHost(args[1], "host", "Calls.dll");
var managed = Directory.GetFiles("whole").Where(path => path.EndsWith(".dll") || path.EndsWith(".json"));
var files = managed.Select(path => new FileSpec(path, Path.GetFileName(path))).Append(new FileSpec("host", "Calls"));
new Bundler("Calls", "single", targetFrameworkVersion: System.Environment.Version).GenerateBundle(files.ToList());
HostWriter.CreateAppHost(args[0], "whole/Calls", "Calls.dll");
