<!-- A three-joint arm with a fork for a hand, and a puck that slides on a table. -->
<mujoco model="pusher">
  <compiler angle="radian"/>
  <option timestep="0.0125" gravity="0 0 0" integrator="implicitfast"/>
  <visual><headlight ambient="0.4 0.4 0.4"/></visual>
  <default>
    <joint axis="0 0 1" armature="0.02"/>
    <geom type="capsule" contype="1" conaffinity="0" condim="1" solref="0.03" rgba="0.5 0.55 0.7 1"/>
    <motor ctrlrange="-1 1"/>
    <site size="0.005" rgba="0 0 0 0"/>
  </default>
  <worldbody>
    <camera name="view" pos="0.35 0 1.5"/>
    <geom type="plane" pos="0.35 0 -0.05" size="1 1 1" contype="0" rgba="0.9 0.9 0.85 1"/>
    <body name="upper_arm">
      <joint name="shoulder" damping="2" range="-2 1.2"/>
      <geom fromto="0 0 0 0.4 0 0" size="0.03" mass="1.5"/>
      <body name="forearm" pos="0.4 0 0">
        <joint name="elbow" damping="1" range="0 2.7"/>
        <geom fromto="0 0 0 0.3 0 0" size="0.025" mass="1"/>
        <body name="hand" pos="0.3 0 0">
          <joint name="wrist" damping="0.3" range="-1.8 1.8"/>
          <geom fromto="0 0 0 0.08 0 0" size="0.02" mass="0.2"/>
          <geom fromto="0.08 0 0 0.16 0.08 0" size="0.012" mass="0.05"/>
          <geom fromto="0.08 0 0 0.16 -0.08 0" size="0.012" mass="0.05"/>
          <site name="hand" pos="0.15 0 0"/>
        </body>
      </body>
    </body>
    <body name="puck">
      <joint name="puck_x" type="slide" axis="1 0 0" damping="3" armature="0"/>
      <joint name="puck_y" type="slide" axis="0 1 0" damping="3" armature="0"/>
      <!-- In the plane a sphere collides as a cylinder does, and costs less. -->
      <geom type="sphere" size="0.04" mass="0.2" contype="0" conaffinity="1" rgba="0.95 0.7 0.1 1"/>
      <site name="puck"/>
    </body>
    <body name="goal" mocap="true">
      <geom type="cylinder" pos="0 0 -0.045" size="0.05 0.002" contype="0" rgba="0.1 0.7 0.2 1"/>
      <site name="goal"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder" gear="2"/>
    <motor joint="elbow" gear="1.5"/>
    <motor joint="wrist" gear="0.5"/>
  </actuator>
  <sensor>
    <framepos objtype="site" objname="hand" reftype="site" refname="puck"/>
    <framepos objtype="site" objname="puck" reftype="site" refname="goal"/>
  </sensor>
  <keyframe>
    <key qpos="-1.6 2.1 0.2 0.5 0"/>
  </keyframe>
</mujoco>
